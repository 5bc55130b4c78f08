# CIFAR-100's 40 novel classes in 8 sessions, one at a time, and one at a time in another order.
config: quick
set:
  protocol.dataset: cifar100
  protocol.base_classes: 60
variants:
  8 sessions: {protocol.ways: 5}
  40 sessions: {protocol.ways: 1}
  40 sessions, shuffled: {protocol.ways: 1, protocol.order: random-novel}
