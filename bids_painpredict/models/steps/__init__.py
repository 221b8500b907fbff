"""The steps between extracted features and the machine. Each fits, applies and saves itself."""
