"""Tables of images and their labels: CSV and its kin, and Parquet.

Commas, semicolons, tabs, bars or spaces divide the columns, in UTF-8, UTF-16 or Windows-1252. The
header is optional. Parquet is read as Hugging Face writes it, with class names in its metadata.

- The images are in the column whose cells name picture files, with or without a suffix. Paths start
  from the table's folder, the folder named like it, `images/` or the current folder, whichever has
  the most of them. Failing that, four levels of folders are searched.
- The labels are the first of: a column `label`, `labels`, `true_label`, `class`, `class_name`,
  `class_id`, `target` or `category`; a 0/1 column for each class; one column with a like name, such
  as `category_id`. Any other column but `id`, `width`, `height`, `url`, `split` and `client` stops
  the run until `--label-column` or `--no-labels` is given.
- A folder's labels are in the table that names its images, which may lie in it, in `annotations/`,
  `labels/` or `meta/`, or beside the splits, as with Kaggle, Roboflow and Tiny ImageNet. Tables
  named like `submission` or `predictions` are not read. Class folders keep their own labels.
- Multi-label data has a column for each label (`1`, `0`, `yes`, `false`), a list in one cell
  (`cat|dog`, `cat;dog`, `['cat', 'dog']`) or a line for each label. In a column, an empty cell, NaN
  and -1 are unknown. In a list, an empty cell, `none` and `No Finding` are no label, and a label
  that is not listed is off. Without `--task`, only lists, and columns of which some row marks two,
  show that the data is multi-label.
- A regression's values are in a column with a usual name, or in all columns if all are numbers. A
  decimal comma is read unless it could mark thousands. An empty cell or NaN is unknown.
- `NaN`, `null`, `N/A` and a spreadsheet's errors are empty cells, never classes.
"""
