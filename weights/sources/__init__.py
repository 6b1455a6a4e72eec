"""Where models come from: folders, the Hugging Face hub and other programs' stores."""
