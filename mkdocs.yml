site_name: bids_painpredict
theme:
  name: readthedocs
  highlightjs: false
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Questions: [predict.md, compare.md, mediation.md, signature.md, patient.md]
  - Input: [inputs.md, images.md, tables.md, ratings.md, atlas.md, preprocessing.md]
  - Analysis: [comparability.md, method.md, scores.md, machines.md, maps.md, saved-models.md]
  - Output: [reports.md, group-outputs.md, participant-outputs.md]
  - Running: [options.md, containers.md, clusters.md, python.md]
  - Performance: [performance.md, benchmarks.md]
  - architecture.md
