# The two-node graph that `python -m benchmarks accuracy table1 cifar` found with 200 labels, for heads on a backbone.
target: student
nodes:
  student: {model: linear}
  teacher: {model: linear}  # no incoming edge, so it is pretrained on the labelled images and frozen
edges:
  - {from: label, to: student, gate: positive_linear}
  - {from: teacher, to: student, loss: pseudo, gate: negative_linear, view: strong, weight: 3}
  - {from: student, to: student, loss: pseudo, gate: softmatch, view: weak, weight: 3}
