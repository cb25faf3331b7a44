"""`narrows bench shedding`: the word count of section 7.4 of Semmler's thesis, live."""
