"""Reading what is predicted: ratings from events and recordings, and other targets."""
