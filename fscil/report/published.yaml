# Accuracy per session as printed in the two papers' tables: each paper's own method and its three closest peers.
whu-rs19:
  source: DEM-ViT, Table 2
  base_classes: 9
  ways: 2
  rows:
    SEC-Prompt: {average: 83.88, sessions: [99.99, 83.19, 82.86, 82.10, 77.96, 77.18]}
    Approximation: {average: 88.13, sessions: [97.98, 93.24, 89.25, 83.48, 81.72, 83.11]}
    ASP: {average: 91.05, sessions: [99.99, 97.48, 92.86, 87.04, 84.95, 83.98]}
    DEM-ViT: {average: 95.80, sessions: [99.99, 99.16, 96.43, 94.44, 93.01, 91.75]}
ucm:
  source: DEM-ViT, Table 3
  base_classes: 11
  ways: 2
  rows:
    PriViLege: {average: 83.11, sessions: [95.91, 90.39, 80.00, 78.82, 77.37, 76.19]}
    Approximation: {average: 84.00, sessions: [98.00, 89.11, 84.67, 77.00, 77.88, 78.00]}
    ASP: {average: 84.55, sessions: [96.82, 91.15, 83.33, 82.06, 78.95, 75.00]}
    DEM-ViT: {average: 91.77, sessions: [97.73, 95.39, 89.68, 90.29, 89.21, 88.33]}
resisc45:
  source: DEM-ViT, Table 4
  base_classes: 20
  ways: 5
  rows:
    SAVC: {average: 82.37, sessions: [98.61, 90.91, 82.98, 77.49, 74.88, 69.33]}
    ASP: {average: 82.56, sessions: [95.82, 88.46, 81.29, 78.37, 76.84, 74.60]}
    PriViLege: {average: 84.25, sessions: [96.29, 89.17, 83.64, 80.63, 79.23, 76.52]}
    DEM-ViT: {average: 86.78, sessions: [98.07, 93.31, 87.76, 82.06, 81.14, 78.30]}
cifar100:
  source: SDC, Table 1
  base_classes: 60
  ways: 5
  rows:
    ALICE: {average: 63.21, sessions: [79.00, 70.50, 67.10, 63.40, 61.20, 59.20, 58.10, 56.30, 54.10]}
    CABD: {average: 66.14, sessions: [79.45, 75.38, 71.84, 67.95, 64.96, 61.95, 60.16, 57.67, 55.88]}
    NC-FSCIL: {average: 67.50, sessions: [82.52, 76.82, 73.34, 69.68, 66.19, 62.85, 60.96, 59.02, 56.11]}
    SDC: {average: 68.52, sessions: [83.40, 79.62, 74.31, 70.31, 67.70, 63.45, 61.36, 59.45, 57.05]}
mini-imagenet:
  source: SDC, Table 2
  base_classes: 60
  ways: 5
  rows:
    ALICE: {average: 63.99, sessions: [80.60, 70.60, 67.40, 64.50, 62.50, 60.00, 57.80, 56.80, 55.70]}
    OrCo: {average: 67.13, sessions: [83.30, 75.32, 71.53, 68.16, 65.63, 63.12, 60.20, 58.82, 58.08]}
    NC-FSCIL: {average: 67.82, sessions: [84.02, 76.80, 72.00, 67.83, 66.35, 64.04, 61.46, 59.54, 58.31]}
    SDC: {average: 68.74, sessions: [84.89, 78.42, 73.57, 68.81, 67.07, 64.74, 62.25, 60.13, 58.75]}
cub200:
  source: SDC, Table 3
  base_classes: 100
  ways: 10
  rows:
    LIMIT: {average: 66.67, sessions: [76.32, 74.18, 72.68, 69.19, 68.79, 65.64, 63.57, 62.69, 61.47, 60.44, 58.45]}
    NC-FSCIL: {average: 67.28, sessions: [80.45, 75.98, 72.30, 70.28, 68.17, 65.16, 64.43, 63.25, 60.66, 60.01, 59.44]}
    CABD: {average: 67.34, sessions: [79.12, 75.37, 72.80, 69.05, 67.53, 65.12, 64.00, 63.51, 61.87, 61.47, 60.93]}
    SDC: {average: 67.60, sessions: [80.78, 76.72, 73.18, 70.98, 68.52, 65.73, 64.26, 63.31, 60.84, 60.07, 59.24]}
aircraft:
  source: SDC, Table 4
  base_classes: 60
  ways: 5
  rows:
    EEIL: {average: 40.61, sessions: [70.32, 55.31, 49.28, 45.87, 38.11, 28.56, 26.83, 25.77, 25.45]}
    C-FSCIL: {average: 65.79, sessions: [82.55, 74.33, 71.88, 68.72, 65.34, 62.16, 59.19, 56.14, 52.76]}
    NC-FSCIL: {average: 66.40, sessions: [81.70, 74.97, 72.14, 69.23, 65.72, 63.01, 59.93, 57.67, 53.23]}
    SDC: {average: 67.35, sessions: [82.55, 75.66, 73.00, 70.12, 66.39, 64.73, 61.33, 58.00, 54.37]}
