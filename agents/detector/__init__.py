"""The YOLO detector: training, scoring, fast inference, and a cheap model of its errors."""
