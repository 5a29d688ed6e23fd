"""Global minimisation that needs no tuning."""
