# Paper 1's best graph for CIFAR-100 with 10,000 labels, as its text describes it. The text gives the teacher,
# its pseudo-labels and both gates. The place of negative_linear and the weak view are our reading.
target: student
nodes:
  student: {model: resnet32}
  teacher: {model: wrn28_6}  # no incoming edge, so it is pretrained on the labelled images and frozen
edges:
  - {from: label, to: student, gate: negative_linear}
  - {from: teacher, to: student, loss: pseudo, gate: positive_linear, view: weak}
