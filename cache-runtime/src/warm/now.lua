-- The server's time, for values that are stored without a claim.
return microseconds()
