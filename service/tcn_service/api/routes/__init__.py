"""The routes under /v1, and the pages. They translate, and hold no logic."""
