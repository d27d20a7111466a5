// Package draft guesses the tokens that a model will produce next. A guess is only ever checked against
// the model's own draw, so a bad drafter costs time and never changes an answer.
package draft
