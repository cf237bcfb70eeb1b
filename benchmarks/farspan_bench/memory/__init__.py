"""`farspan bench memory`: quizzes a model on a conversation that has been compacted."""
