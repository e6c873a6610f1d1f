"""Image classification, as the mnist, resnet and efficientnet jobs share it."""
