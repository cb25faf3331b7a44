"""What a pipeline that is spread over sites costs, and how long it pauses."""
