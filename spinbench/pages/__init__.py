"""The HTML that the leaderboard and a run's report share."""
