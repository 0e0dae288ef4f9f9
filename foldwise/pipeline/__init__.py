"""One function per DVC stage. The subpackages are split so that editing a late stage reruns no training."""
