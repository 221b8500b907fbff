"""Images that are samples already, such as the betas of trials or conditions."""
