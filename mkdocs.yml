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
  - Tutorials:
      - first_project.md
      - tutorial.md
      - coming_from.md
  - How to train:
      - specs.md
      - defaults.md
      - agents.md
      - gymnasium.md
      - networks.md
      - recurrent.md
      - runs.md
      - experiments.md
      - not_learning.md
      - export.md
      - performance.md
      - scaling.md
  - How to use each agent:
      - dqn.md
      - distributional.md
      - policies.md
      - teams.md
      - demonstrations.md
      - hindsight.md
  - How to extend:
      - components.md
      - environments.md
      - contributing.md
  - Explanations:
      - architecture.md
      - results.md
      - benchmarks.md
  - Reference:
      - Specs: reference.md
      - python.md
      - algorithms.md
