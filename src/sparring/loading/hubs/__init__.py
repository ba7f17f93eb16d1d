"""Models from timm, torchvision and Hugging Face."""
