# Your own labels. One span or two, and one label or several, are found from the data.
name: custom
