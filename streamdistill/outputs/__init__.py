"""Whether a command's inputs exist, and where it may write. These checks come before any of its work."""
