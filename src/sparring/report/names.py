"""The names of a run folder's files."""

REPORT = "report.json"  # the figures, and all that repeats the run; written last
PAGE = "report.html"  # the page for people, with no scripts and no requests
SAMPLES = "samples.csv"  # a row for each image and eps
SAMPLES_BEFORE = "samples-before.csv"  # the same for a training's starting weights
CLIENTS = "clients.csv"  # a row for each client of a federated run
BOXES = "boxes.csv"  # a detector's predictions
GALLERY = "gallery.json"  # the page's pictures
JUNIT = "junit.xml"  # a policy's verdict, with a test case for each rule
SUMMARY = "summary.md"  # the same, for the summary of a CI job
CARD = "model-card.md"  # front matter and a section for a Hugging Face model card
EXAMPLES = "examples"  # float32 C x H x W as eps-K/INDEX.npy, and PNG where that works; or pictures
MASKS = f"{EXAMPLES}/masks"  # a segmenter's predictions, as palette PNGs
PROGRESS = "progress"  # what --resume goes on from
PLAN = f"{PROGRESS}/plan.json"
CHECKPOINT = f"{PROGRESS}/checkpoint.pt"
MODEL = "model.json"  # a trained model's architecture, preprocessing and classes
WEIGHTS = "model.safetensors"  # its weights
ONNX = "model.onnx"  # the model, where no name describes its network
STANDALONE = "standalone.py"  # runs it with no Sparring installed
TRAINED_ON = "trained_on.safetensors"  # a digest of each training image
TENSORBOARD = "tensorboard"  # a training's curves
PERSONAL = "personal"  # federated clients' own layers
WRITTEN = ".sparring-files"  # the files that runs wrote here
LOCK = ".sparring-lock"  # there while a run is alive
OUTPUTS = ".sparring-outputs.json"  # by which --resume knows the model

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
