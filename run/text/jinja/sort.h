#ifndef RUN_TEXT_JINJA_SORT_H
#define RUN_TEXT_JINJA_SORT_H

#include "run/text/jinja/value.h"

/* A new list of the items in the order of their keys, of which each has one. Equal ones keep their order. */
jinja_list jinja_sort(jinja *j, jinja_list items, jinja_list keys, bool reverse);

#endif
