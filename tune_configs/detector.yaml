# Trains the small YOLOv5 from its YAML, on 10,000 new frames in each epoch.
kind: detector
scenario: three-gaps
network: yolov5-tiny
px: 128
data: {frames: 10000}
stop: {epochs: 120}
