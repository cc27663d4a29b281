"""Limits on a data set's files. docs/data.md states these figures."""

MAX_IMAGE_PIXELS = 150_000_000
MAX_BOXES_PER_IMAGE = 20_000
MAX_NESTING_DEPTH = 100  # of XML elements and of directories
MAX_LABEL_BYTES = 16_000_000  # the XML or text file of one image, a list of class names, or one cell of a CSV file
MAX_FILE_BYTES = 2_000_000_000  # a file that labels or lists many images, or LabelMe's, which can embed its image
MAX_TABLE_LINES = 5_000_000  # of a CSV file, whose rows take about 2 kB of memory each
MAX_INTERPOLATED_BOXES = 5_000_000  # in one video, at and between its tracks' key frames
MAX_WRITTEN_BOXES = 5_000_000  # in a data set that `convert` writes; docs/convert.md states this one
