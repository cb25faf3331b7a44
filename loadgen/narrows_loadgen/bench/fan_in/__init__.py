"""What a parent spends on each site below it, as their number grows."""
