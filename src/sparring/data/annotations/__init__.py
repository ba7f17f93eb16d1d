"""Pictures with boxes, in the forms of Pascal VOC, COCO and YOLO."""
