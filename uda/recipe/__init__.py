"""From features and answers to beliefs, a head and findings. `learning.study` is the way in."""
