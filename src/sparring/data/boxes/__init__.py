"""Boxes as labels: Pascal VOC, COCO, YOLO, tables and tensors.

A box is left, top, right and bottom, from 0, on the upright image, and follows it through the
resize and the crop. One that is damaged is mended or dropped, and counted in a warning.

- Pascal VOC: `JPEGImages/`, `Annotations/` and `ImageSets/Main/`, or an XML file beside each image.
  Pixels count from 1 and include both ends. Training takes `trainval`, or `train` if `val` must
  serve as the test split.
- COCO: a `.json` file, or a folder with `annotations/instances_train2017.json`,
  `train/_annotations.coco.json`, `train.json` or the like. Classes are in the order of their ids.
- YOLO: `data.yaml`, or a text file for each image, beside it or in `labels/`, with names in
  `classes.txt` or a `.names` file. A row is a box, a polygon, or a box with keypoints. A missing
  file means no boxes. Splits may be `images/train/` or `train/images/`.
- A table with a row for each box: `xmin,ymin,xmax,ymax`, `x1,y1,x2,y2`, `left,top,right,bottom`,
  `xmin,ymin,w,h` or `cx,cy,w,h`, in pixels or in shares of the sides. `x,y,w,h` or one column
  `bbox` takes the only reading under which the boxes lie inside their images.
- Python: a dict for each image, with `boxes` (K x 4 corners), `labels` and perhaps `iscrowd`.
"""
