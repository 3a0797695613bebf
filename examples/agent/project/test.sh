#!/bin/sh
sum=$(sh sum.sh 4)
echo "got $sum, expected 10" | tee test.log
[ "$sum" = 10 ]
