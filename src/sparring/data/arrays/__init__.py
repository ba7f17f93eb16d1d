"""Images that are the rows of an array: in memory, NumPy's files, IDX, CIFAR and smallNORB."""
