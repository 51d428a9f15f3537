# The manual as a site. `make docs` builds it into out/site, and fails on any warning.
site_name: rasp_anchor
site_description: Compile RASP programs to exact transformers, and test whether training finds the same algorithm
site_dir: out/site
use_directory_urls: false  # so that the pages also open from disk
hooks: [docs/hooks.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: source/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, rasp_anchor, programs]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # the theme would fetch its fonts
  features: [navigation.tabs, navigation.sections, navigation.indexes, navigation.footer, content.code.copy]
extra_css: [site.css]

markdown_extensions:
  - admonition
  - pymdownx.details
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            show_root_heading: true
            show_root_full_path: false
            separate_signature: true
            show_signature_annotations: true
            signature_crossrefs: true
            line_length: 90
            inherited_members: true
            members_order: source
            show_bases: false
            show_source: false

nav:
  - Home: index.md
  - Tutorials:
      - On your own work:
          - own-task.md
          - own-model.md
      - Lessons:
          - 1. A first program: lesson-1-first-program.md
          - 2. Down to the weights: lesson-2-shift-and-broadcast.md
          - 3. Same accuracy, different algorithm: lesson-3-same-accuracy.md
          - 4. Back to a program: lesson-4-decompile.md
          - 5. Someone else's model: lesson-5-someone-elses-model.md
  - How to:
      - Write and compile:
          - language.md
          - rasp-text.md
          - switching.md
          - explain.md
          - verify.md
          - proof.md
          - export.md
      - Train:
          - training.md
          - data.md
          - sweeps.md
          - studies.md
      - Find the algorithm:
          - comparison.md
          - reports.md
          - circuits.md
          - decompile.md
          - interventions.md
      - Use the catalogue:
          - tasks.md
          - position-coupling.md
          - state-tracking.md
          - function-vectors.md
          - simulator.md
  - Explanation:
      - compiler.md
      - judge.md
      - architecture.md
      - glossary.md
  - Reference:
      - reference.md
      - recipes.md
      - inputs.md
      - formats.md
      - Python API:
          - api/README.md
          - api/compiling.md
          - api/blocks.md
          - api/approximate.md
          - api/models.md
          - api/checking.md
          - api/training.md
          - api/interventions.md
          - api/analysis.md
          - api/methods.md
      - The project:
          - changelog.md
          - contributing.md
  - Results:
      - results/README.md
      - Trained models:
          - results/identity.md
          - results/judge.md
          - results/decompile.md
          - results/tasks.md
          - results/anchor-studies.md
          - Position coupling: results/position-coupling.md
          - State tracking: results/state-tracking.md
          - results/function-vectors.md
          - results/gpt2.md
          - results/training.md
      - Compiled models and speed:
          - results/correctness.md
          - Proofs: results/proof.md
          - results/sizes.md
          - The attention simulator: results/simulator.md
          - results/performance.md
          - results/speed.md
