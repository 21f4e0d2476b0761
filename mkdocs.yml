site_name: gstore
site_description: A SQL-backed, versioned store for TensorFlow graphs and SavedModels
use_directory_urls: false
extra_css: [site.css]
hooks: [scripts/site_changelog.py]

theme:
  name: material
  font: false  # so that the pages fetch nothing from other hosts
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.sections, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

plugins:
  - search:
      separator: '[\s\-.,()]+'  # so that a search for a method finds Class.method

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - Look at a model: [how-to/inspect.md, how-to/query.md, explore.md, how-to/notebooks.md]
      - Edit a graph: [how-to/edit.md, how-to/rewrite.md, how-to/several-scripts.md, how-to/rules.md]
      - Prepare it for serving:
          [how-to/signatures.md, how-to/weights.md, how-to/resize.md, how-to/freeze.md, how-to/cut.md, how-to/splice.md]
      - Release it: [how-to/diff.md, how-to/gate.md, how-to/run.md, how-to/nightly.md, how-to/buckets.md]
      - Use the history: [how-to/history.md, how-to/metadata.md, how-to/merge.md, how-to/push.md]
      - Look after a store: [how-to/expire.md, how-to/backup.md, how-to/postgres.md, teams.md, how-to/upgrade.md]
  - Reference:
      - Python:
          - reference/python/index.md
          - reference/python/store.md
          - reference/python/graph.md
          - reference/python/view.md
          - reference/python/node.md
          - reference/python/mutation.md
          - reference/python/analysis.md
          - reference/python/comparing.md
          - reference/python/errors.md
      - commands.md
      - reference/sql.md
      - reference/patterns.md
      - reference/edit-scripts.md
      - reference/loading.md
      - reference/exporting.md
      - reference/stores.md
      - reference/errors.md
      - reference/limits.md
      - reference/glossary.md
  - Explanation:
      - explanation/guarantees.md
      - explanation/savedmodels.md
      - explanation/shapes.md
      - explanation/diffs.md
      - explanation/merging.md
      - explanation/tensorflow.md
      - performance.md
      - design.md
  - Changelog: CHANGELOG.md
