site_name: graphrl
site_dir: build/site
strict: true
use_directory_urls: false  # So the site also opens from a folder.
theme:
  name: readthedocs
  highlightjs: false  # It would be fetched from another host.
hooks:
  - scripts/site_hooks.py
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            members_order: source
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - First steps:
      - specs.md
      - agents.md
      - tutorial.md
      - coming_from.md
  - How to:
      - runs.md
      - not_learning.md
      - experiments.md
      - environments.md
      - demonstrations.md
      - hindsight.md
      - recurrent.md
      - components.md
      - export.md
      - performance.md
      - scaling.md
  - Agents:
      - dqn.md
      - distributional.md
      - policies.md
      - teams.md
  - Explanations:
      - architecture.md
      - results.md
      - benchmarks.md
  - Reference:
      - Specs: reference.md
      - python.md
      - algorithms.md
  - contributing.md
