"""Runs: planning their stages, training and scoring them, and using what they learnt."""
