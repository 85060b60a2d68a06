// server-everything writes the time of day into its resources. Two runs must agree.
Date.prototype.toLocaleTimeString = () => "12:00:00 PM";
