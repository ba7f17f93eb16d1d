"""Labels that are masks: pictures, outlines or arrays with a class for each pixel.

The layouts are `images/` beside `masks/`, `labels/` or `annotations/`; `img_dir/` beside
`ann_dir/`; `train/` beside `train_masks/`; Pascal VOC's; Cityscapes'; COCO's and YOLO's outlines;
and arrays that are H x W or one-hot. Splits are folders inside each or around both. A mask has its
image's name, perhaps with an ending such as `_mask`. Tables cannot hold masks.

- Grey levels and a palette's indices are classes. 255, negative values and `--ignore-index` have
  none. For classes that count from 1, as ADE20K's do, give `--label-shift -1`.
- Only 0 and 255, or black and one colour, are two classes. A JPEG may hold only those.
- Colours, and grey levels far apart, need a table of classes, unless they are Pascal VOC's. It is
  `--labels`, or a file such as `classes.txt`, `class_dict.csv` or `labelmap.txt` beside the masks
  or their folder. Each line is a name, perhaps with its value or its colour (`road,128,64,128`). A
  last class named `void` or `unlabelled` is ignored.
- Cityscapes' `*_labelIds.png` become the 19 trainIds, unless the model has 34 classes or more.
- With outlines, what no object covers is class 0, and the smaller of two objects is on top.

Every mask is checked before the work. One that is missing or of another size counts as damaged.
"""
