#!/bin/sh
# Prints the sum of the integers from 1 to $1.
sum=0 next=1
while [ "$next" -lt "$1" ]; do
	sum=$((sum + next))
	next=$((next + 1))
done
echo "$sum"
