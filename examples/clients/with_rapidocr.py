"""Read a picture of two lines of text with RapidOCR, which runs three models."""

import json

import numpy as np
from PIL import Image, ImageDraw
from rapidocr import RapidOCR

picture = Image.new("RGB", (320, 128), "white")
ImageDraw.Draw(picture).text((16, 16), "Invoice 2048\nTotal 73.50", "black", font_size=36, spacing=16)
found = RapidOCR(params={"Det.limit_side_len": 128})(np.asarray(picture))
print(json.dumps({"text": found.txts, "boxes": found.boxes.tolist(), "scores": found.scores}))
