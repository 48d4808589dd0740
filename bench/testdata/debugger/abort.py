import json
import os

json.loads("[[[1]]]", parse_int=lambda s: os.abort())
