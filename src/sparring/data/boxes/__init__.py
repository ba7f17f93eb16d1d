"""Boxes as labels: Pascal VOC, COCO, YOLO, tables and tensors."""
