"""The names of a run folder's files."""

REPORT = "report.json"
PAGE = "report.html"
SAMPLES = "samples.csv"
SAMPLES_BEFORE = "samples-before.csv"  # of a training's starting weights
CLIENTS = "clients.csv"
BOXES = "boxes.csv"
GALLERY = "gallery.json"
JUNIT = "junit.xml"
SUMMARY = "summary.md"
CARD = "model-card.md"
EXAMPLES = "examples"
MASKS = f"{EXAMPLES}/masks"
PROGRESS = "progress"
PLAN = f"{PROGRESS}/plan.json"
CHECKPOINT = f"{PROGRESS}/checkpoint.pt"
MODEL = "model.json"
WEIGHTS = "model.safetensors"
ONNX = "model.onnx"
STANDALONE = "standalone.py"
TRAINED_ON = "trained_on.safetensors"
TENSORBOARD = "tensorboard"
PERSONAL = "personal"
WRITTEN = ".sparring-files"
LOCK = ".sparring-lock"
OUTPUTS = ".sparring-outputs.json"

# Glob patterns for what each part of a run may write.
REPORT_FILES = (REPORT, PAGE, SAMPLES, GALLERY)
VERDICT_FILES = (JUNIT, SUMMARY)
FEDERATION_FILES = (REPORT, PAGE, CLIENTS, CHECKPOINT)
JOURNAL_FILES = (PLAN, f"{PROGRESS}/part-[0-9]*.json")
EXAMPLE_FILES = (f"{EXAMPLES}/eps-[0-9]*/[0-9]*.npy", f"{EXAMPLES}/eps-[0-9]*/[0-9]*.png")
PICTURE_FILES = (f"{EXAMPLES}/[0-9]*.jpg",)
MASK_FILES = f"{MASKS}/*.png"
PATCH_FILES = ("patch.png", "patch.pdf", "patch-[0-9]*.png", "patch-[0-9]*.pdf")
EVENT_FILES = f"{TENSORBOARD}/events*"
LAYER_FILES = f"{PERSONAL}/*/round-*.safetensors"
MODEL_FILES = (WEIGHTS, ONNX, f"{ONNX}.data", TRAINED_ON, STANDALONE, LAYER_FILES, MODEL)
