"""YOLOv1 to v4 and YOLO9000: their layers, definitions and Darknet files."""
