"""The user's answers: their one record, its forms, and what they prove. None of it needs torch."""
