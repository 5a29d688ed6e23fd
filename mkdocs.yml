site_name: annealjax
site_description: Ensembles of Langevin simulated annealing in JAX

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: material/weather-night, name: Dark colours }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: material/weather-sunny, name: Light colours }

# Lists the public names in the API pages, and typesets equations.
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
watch: [annealjax]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 2 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py:AsAtRunTime]
            docstring_section_style: list
            docstring_options: { warn_missing_types: false, returns_multiple_items: false }
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Home: index.md
  - tutorial.md
  - Jobs:
      - Sweep settings: sweeps.md
      - Sweep on a GPU or a cluster: cluster.md
      - Tune by gradient: gradients.md
      - Train with optax: optax.md
      - Sweep over training: training.md
      - Minimise and fit: minimize.md
      - Compare methods: comparing.md
  - Worked examples:
      - examples/ode.md
      - examples/maxcut.md
      - examples/networks.md
  - Reference:
      - glossary.md
      - methods.md
      - runs.md
      - divergence.md
      - cooperation.md
      - storage.md
      - studies.md
      - plots.md
      - objectives.md
      - theory.md
      - dynamics.md
      - backends.md
      - accelerators.md
      - cache.md
      - API:
          - api/annealjax.md
          - api/methods.md
          - api/objectives.md
          - api/optax.md
          - api/plots.md
          - api/theory.md
  - Results:
      - performance.md
      - results/speed.md
      - results/minimize.md
      - results/training.md
      - results/tuning.md
      - results/choosing.md
      - results/claims.md
      - results/noise.md
  - Contributors:
      - contributing.md
      - architecture.md
