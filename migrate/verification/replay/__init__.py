"""Many real requests, replayed and compared row by row with recorded replies or with a second server."""
