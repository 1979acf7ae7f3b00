"""The route that every call takes, the registry of array libraries, and a file or folder for each of them."""
