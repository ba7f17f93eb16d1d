site_name: Sparring
use_directory_urls: false  # so that site/index.html opens with no server
theme:
  name: readthedocs
  highlightjs: false  # which would be fetched from a CDN
  navigation_depth: 2
extra_css: [site.css]
hooks: [scripts/site_hooks.py]
markdown_extensions:
  - codehilite: {noclasses: true, guess_lang: false, pygments_style: friendly}
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Start: index.md
  - Guides:
      - guides/audit.md
      - guides/training.md
      - guides/sign-off.md
      - guides/patches.md
      - guides/proofs.md
      - guides/served.md
      - guides/federation.md
      - guides/real-sites.md
  - Tasks:
      - tasks/index.md
      - tasks/detection.md
      - tasks/segmentation.md
      - tasks/multilabel.md
      - tasks/regression.md
      - tasks/embeddings.md
  - Parts:
      - parts/models.md
      - parts/data.md
      - parts/search.md
      - parts/attacks.md
      - parts/capsules.md
      - parts/pipeline.md
      - parts/boxes.md
  - Reference:
      - reference/commands.md
      - reference/api.md
      - reference/models.md
      - reference/data.md
      - reference/reports.md
      - reference/policies.md
      - reference/warnings.md
      - reference/methods.md
      - reference/combinations.md
  - Evidence:
      - evidence/index.md
      - evidence/audit.md
      - evidence/training.md
      - evidence/tasks.md
      - evidence/served.md
      - evidence/patches.md
      - evidence/capsules.md
      - evidence/pipeline.md
      - evidence/federation.md
  - Developing:
      - architecture.md
      - contributing.md
      - benchmark-data.md
      - changelog.md
