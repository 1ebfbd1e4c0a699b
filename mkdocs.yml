site_name: Salver
site_dir: build/site
use_directory_urls: false # so that the site also opens from disk

theme:
  name: readthedocs # it ships its own fonts and scripts
  highlightjs: false # this would load from a CDN; Pygments colours the code instead
extra_css: [site.css, pygments.css]
hooks: [tools/mkdocs_hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list

nav:
  - Home: index.md
  - Tutorial:
      - installing.md
      - tutorial.md
  - How-to guides:
      - migrating.md
      - export.md
      - onnx.md
      - text.md
      - python-steps.md
      - inspect.md
      - client.md
      - scoring.md
      - models.md
      - rollouts.md
      - batching.md
      - precision.md
      - console.md
      - embedding.md
      - operating.md
      - security.md
      - tracing.md
      - containers.md
      - scaling.md
  - Reference:
      - flags.md
      - limits.md
      - api.md
      - open-inference.md
      - python.md
      - differences.md
      - changelog.md
  - Explanation:
      - engines.md
      - reliability.md
      - performance.md
      - architecture.md
