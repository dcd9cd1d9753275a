"""A store for files that change little from day to day. Each distinct chunk of them is kept once."""
