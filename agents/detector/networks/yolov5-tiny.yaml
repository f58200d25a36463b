# YOLOv5's blocks (Conv, C3, SPPF, an upsampling neck, Detect) cut down to one marker in a small frame. There is one
# output scale, and channels come in sixteens, which fill the processor's vectors exactly.
nc: 1
reg_max: 1 # regress each side directly; bins one cell wide are too coarse for a box of four pixels
activation: nn.ReLU() # ONNX Runtime folds it into the convolution

backbone: # [from, repeats, module, arguments]
  - [-1, 1, Conv, [16, 4, 4, 0]] # 0: stride 4
  - [-1, 1, Conv, [32, 3, 2]] # 1: stride 8
  - [-1, 1, C3, [32]]
  - [-1, 1, Conv, [64, 3, 2]] # 3: stride 16
  - [-1, 1, C3, [64]]
  - [-1, 1, SPPF, [32, 5]]

head:
  - [-1, 1, nn.Upsample, [None, 2, nearest]]
  - [[-1, 2], 1, Concat, [1]]
  - [-1, 1, Conv, [16, 1, 1]]
  - [[-1], 1, Detect, [nc]] # stride 8
