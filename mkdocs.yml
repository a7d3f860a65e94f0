site_name: pairnn
site_description: Complex-valued neural network layers for PyTorch, on plain float tensors
theme: readthedocs
nav:
  - index.md
  - Guides:
      - guides/first-model.md
      - guides/norms-and-activations.md
      - guides/native-code.md
      - guides/pretrained.md
      - guides/models.md
      - guides/imaging.md
      - guides/streaming.md
      - guides/deployment.md
      - guides/compression.md
      - gpu.md
      - guides/plotting.md
      - pitfalls.md
  - Topics:
      - conventions.md
      - layers.md
      - sequences.md
      - research.md
      - functions.md
      - fft.md
      - native.md
      - convert.md
      - model-files.md
      - zoo.md
      - toolchain.md
      - support.md
      - performance.md
      - architecture.md
  - Reference:
      - reference/pairnn.md
      - reference/fft-linalg.md
      - reference/nn.md
      - reference/functional.md
      - reference/tools.md
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            docstring_section_style: list
            show_root_heading: true
            show_source: false
            show_bases: false
            merge_init_into_class: true
            inherited_members: true
            show_signature_annotations: true
            separate_signature: true
            filters: ["!^_", "!^extra_repr$"]
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # one line may name several; tests/test_reference.py checks them
